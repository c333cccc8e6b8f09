"""Print measured figures beside their targets."""

import math


class Targets:
    """Prints benchmark figures, and records which of them miss their targets."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def show(
        self, what: str, figure: float, at_least: float = -math.inf, at_most: float = math.inf, note: str = ""
    ) -> None:
        """Print a figure and whether it is within its bounds, and record a miss."""
        is_met = at_least <= figure <= at_most
        bounds = [
            f"{sign} {bound:g}" for sign, bound in ((">=", at_least), ("<=", at_most)) if math.isfinite(bound)
        ]
        verdict = f"{'met' if is_met else 'MISSED'} ({', '.join(bounds)})" if bounds else ""
        print(f"{what:<52} {figure:>9.4g}  {verdict:<20} {note}".rstrip(), flush=True)
        if not is_met:
            self.missed.append(what)

    def exit_status(self) -> int:
        """Print the number of missed targets, and return 1 if there are any, or else 0."""
        print(f"{len(self.missed)} targets missed")
        return int(bool(self.missed))
