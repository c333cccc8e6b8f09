// Appended to a task's source, to store each kernel's parameter types in the binary for signature.py to read.
// Every name starts with sweep_, since the task's macros are defined here.
struct __half;
struct __nv_bfloat16;
struct sweep_missing {};

// NumPy's letter for the type; E for bfloat16, P for a pointer, and V for all else.
template <class sweep_type> struct sweep_letter { static constexpr unsigned sweep_value = 'V'; };
#define SWEEP_LETTER(sweep_type, sweep_given) \
  template <> struct sweep_letter<sweep_type> { static constexpr unsigned sweep_value = sweep_given; };
SWEEP_LETTER(bool, '?') SWEEP_LETTER(char, 'b') SWEEP_LETTER(signed char, 'b') SWEEP_LETTER(unsigned char, 'B')
SWEEP_LETTER(short, 'h') SWEEP_LETTER(unsigned short, 'H') SWEEP_LETTER(int, 'i') SWEEP_LETTER(unsigned, 'I')
SWEEP_LETTER(long, 'q') SWEEP_LETTER(unsigned long, 'Q') SWEEP_LETTER(long long, 'q')
SWEEP_LETTER(unsigned long long, 'Q') SWEEP_LETTER(float, 'f') SWEEP_LETTER(double, 'd')
SWEEP_LETTER(__half, 'e') SWEEP_LETTER(__nv_bfloat16, 'E') SWEEP_LETTER(sweep_missing, 0)
template <class sweep_type> struct sweep_letter<const sweep_type> : sweep_letter<sweep_type> {};
template <class sweep_type> struct sweep_letter<sweep_type*> {
  static constexpr unsigned sweep_value = 'P' | (sweep_letter<sweep_type>::sweep_value & 255) << 8;
};

// "SWEEPSIG", the kernel's number, its count of parameters, and a word for each of them.
template <unsigned sweep_number, class... sweep_types> struct sweep_signature {
  unsigned sweep_words[4 + sizeof...(sweep_types)] = {
      0x45455753, 0x47495350, sweep_number, sizeof...(sweep_types),
      (sweep_letter<sweep_types>::sweep_value | unsigned(sizeof(sweep_types)) << 16)...};
};
template <unsigned sweep_number, class... sweep_types>
__device__ sweep_signature<sweep_number, sweep_types...> sweep_describe(void (*)(sweep_types...), int);

// A name that is a template's or overloaded gets no signature, rather than an error.
#define SWEEP_SIGNATURE(sweep_number, ...)                                                           \
  template <class sweep_int> __device__ auto sweep_find_##sweep_number(sweep_int sweep_zero)         \
      -> decltype(sweep_describe<sweep_number>(__VA_ARGS__, sweep_zero));                            \
  __device__ sweep_missing sweep_find_##sweep_number(...);                                           \
  __device__ decltype(sweep_find_##sweep_number(0)) sweep_signature_##sweep_number = {};

// A kernel that the preprocessor removed resolves to a declaration in this namespace.
namespace sweep_absent {}
using namespace sweep_absent;
