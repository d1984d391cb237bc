"""Find a loss or gradient norm of NaN in lines of no known format, such as `{'loss': 0.0, 'grad_norm': nan}`."""

import re

from rcclab_analysis.logs.lines import Line, excerpt

LOSS_LITERALS = ("loss", "Loss")
LITERALS = (
    *LOSS_LITERALS,
    "grad_norm",
    "grad norm",
    "gradient_norm",
    "gradient norm",
    "Grad Norm",
    "gnorm",
    "gradnorm",
)

_VALUE = re.compile(
    r"(?i)(?<![\w/])(?<!val )(?<!eval )(?<!valid )(?<!validation )(?<!test )(?<!best )"
    r"(?:(?:train(?:ing)?|actor|critic)/(?:[a-z_]{0,30}?))?"
    r"(?:(?:reduced_)?(?:train(?:ing)?|lm|total|avg|mean|running|step|global|batch|ce|nll)[_/])?"
    r"(?:(?P<loss>loss)|g(?:rad(?:ient)?)?[_ ]?norm)(?:[_/](?:train|step|total|avg|mean|value)){0,2}"
    r"""['"]?\s{0,12}(?:[:=]|is\b)?\s{0,12}(?:(?:tensor|array)\(\[?)?['"]?[-+]?"""
    r"(?:(?P<nan>nan|(?(loss)inf(?:inity)?|(?!)))(?![\w-])|\d)"
)
"""An infinite gradient norm is left out, since it is how a loss scaler finds its scale."""
_NOT_FINITE = re.compile(r"nan|NaN|Nan|NAN|[Ii]nf(?!o)")
_SKIPPED = re.compile(r"(?i)loss[_ ]scale|overflow|skip")
_SEARCHED = 4096


def has_finite_loss(text: str) -> bool:
    return any(match["loss"] and not match["nan"] for match in _VALUE.finditer(text, 0, _SEARCHED))


class NanWatch:
    """A NaN counts unless a finite value follows. An fp16 loss scaler skips such steps, and goes on."""

    def __init__(self) -> None:
        self._since: dict[bool, Line] = {}
        """For the loss and for the gradient norm: the first line of the NaNs that the log ends in."""
        self._has_recovered = False
        self._count = 0

    def take(self, line: Line) -> None:
        if not self._since and not _NOT_FINITE.search(line.text):
            return
        for match in _VALUE.finditer(line.text, 0, _SEARCHED):
            is_loss = bool(match["loss"])
            if not match["nan"]:
                if self._since.pop(is_loss, None):
                    self._has_recovered, self._count = True, 0
            elif (is_loss and match["nan"].lower() == "nan") or not _SKIPPED.search(line.text):
                self._since.setdefault(is_loss, Line(line.offset, excerpt(line.text, match.start(), 500)))
                self._count += 1

    def first(self) -> Line | None:
        if self._has_recovered and self._count == 1:  # One more skipped step, which happened to be the last.
            return None
        return min(self._since.values(), default=None)
