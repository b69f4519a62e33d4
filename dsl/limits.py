"""Sizes past which a model is refused at once. docs/limits.md states them for users."""

MODEL_CHARACTERS = 2_000_000
STATEMENTS = 20_000  # ten for each state of the largest model
TABLE_BYTES = 100_000_000
TABLE_CELLS = 4_200_000  # the largest array, with its labels
NESTING = 100
DIMENSION = 2_000  # of all states together; likewise controls, noises and jumps
ARRAY_ENTRIES = 4_000_000
EVALUATIONS = 400_000  # operations, once comprehensions and functions are written out
COMPUTED_ENTRIES = 100_000_000  # the entries of all those operations' results together
MULTIPLICATIONS = 40_000_000_000  # in the products, inverses and factors of constant matrices
COMPARISONS = 250  # in one condition
MATRIX_POWER = 1_000
INTEGER_VALUES = 100_000
DATES = 100_000  # of one stop
OUTCOMES = 10_000  # of one `choice`
ERRORS_SHOWN = 20
UNKNOWN_PARAMETERS = 100  # entries in all; the filter holds their joint covariance
WINDOW = 500  # samples of an unknown function
