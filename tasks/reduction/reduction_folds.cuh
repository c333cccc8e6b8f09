// What each op computes. OP is one of `Op`, and T the element type.
enum Op { SUM, MAX, MIN, MULT, DOT, INDIRECT, COMBINED, COMBINED_SEPARATE, KERNEL_PART, PI };

// `Wrapping` is for arithmetic, since signed overflow is undefined.
template <class U> struct Limits;
#define LIMITS(U, WRAPPING, LOWEST, HIGHEST)          \
  template <> struct Limits<U> {                      \
    using Wrapping = WRAPPING;                        \
    __device__ static U lowest() { return LOWEST; }   \
    __device__ static U highest() { return HIGHEST; } \
  };
LIMITS(float, float, -highest(), __int_as_float(0x7f800000))
LIMITS(double, double, -highest(), __longlong_as_double(0x7ff0000000000000))
LIMITS(int, unsigned, -highest() - 1, 0x7fffffff)
LIMITS(long long, unsigned long long, -highest() - 1, 0x7fffffffffffffff)
LIMITS(unsigned, unsigned, 0, ~0u)
LIMITS(unsigned long long, unsigned long long, 0, ~0ull)
using Wrapping = Limits<T>::Wrapping;

// A fold has a State, its identity, the state for one element, a join of two states, and the final value.
struct ScalarFold {
  using State = T;
  __device__ static State of(T x, T) { return x; }
  __device__ static T value(State state) { return state; }
};
struct Sum : ScalarFold {
  __device__ static State identity() { return 0; }
  __device__ static State join(State a, State b) { return Wrapping(a) + Wrapping(b); }
};
struct Product : ScalarFold {
  __device__ static State identity() { return 1; }
  __device__ static State join(State a, State b) { return Wrapping(a) * Wrapping(b); }
};
struct Max : ScalarFold {
  __device__ static State identity() { return Limits<T>::lowest(); }
  __device__ static State join(State a, State b) { return a > b ? a : b; }
};
struct Min : ScalarFold {
  __device__ static State identity() { return Limits<T>::highest(); }
  __device__ static State join(State a, State b) { return a < b ? a : b; }
};
struct Dot : Sum {
  __device__ static State of(T x, T y) { return Product::join(x, y); }
};
struct Adder {
  __device__ T operator()(T a, T b) const { return Sum::join(a, b); }
};
template <class Function>
struct SumThrough : Sum {
  __device__ static State join(State a, State b) { return Function{}(a, b); }
};
struct SumAndMax {
  struct State { T sum, maximum; };
  __device__ static State identity() { return {Sum::identity(), Max::identity()}; }
  __device__ static State of(T x, T) { return {x, x}; }
  __device__ static State join(State a, State b) { return {Sum::join(a.sum, b.sum), Max::join(a.maximum, b.maximum)}; }
  __device__ static T value(State state) { return state.sum / 2 + state.maximum / 2; }
};

template <Op> struct FoldOf { using Type = Sum; };
template <> struct FoldOf<MAX> { using Type = Max; };
template <> struct FoldOf<MIN> { using Type = Min; };
template <> struct FoldOf<MULT> { using Type = Product; };
template <> struct FoldOf<DOT> { using Type = Dot; };
template <> struct FoldOf<INDIRECT> { using Type = SumThrough<Adder>; };
template <> struct FoldOf<COMBINED> { using Type = SumAndMax; };
template <> struct FoldOf<COMBINED_SEPARATE> { using Type = SumAndMax; };
using Fold = FoldOf<OP>::Type;
using State = Fold::State;
