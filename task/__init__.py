"""The contract: types of each problem, case specs and board definitions."""
