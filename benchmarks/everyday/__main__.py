"""Time one half of the everyday kernels, beside the stock backend and a copy.

    python -m benchmarks.everyday [--held-out] [NAME ...]

Tune the optimiser on the default half alone. The held-out half shows what carries over, for as
long as nobody reads its remarks or its code.
"""

from benchmarks.everyday import suite
from benchmarks.plain import timing

if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parser.add_argument("--held-out", action="store_true", help="the half that is not tuned on")
    options = parser.parse_args()
    timing.run(suite.find, suite.HELD_OUT if options.held_out else suite.TUNING, options)
