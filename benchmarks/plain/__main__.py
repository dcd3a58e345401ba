"""Time the plain kernels, beside the stock backend and a copy.

python -m benchmarks.plain [NAME ...]
"""

from benchmarks.plain import problems, timing

if __name__ == "__main__":
    timing.run(problems.find, list(problems.PROBLEMS), timing.parser(__doc__).parse_args())
