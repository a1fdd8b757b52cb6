"""A federation made out of one table: splits, faults, baselines and checks that need all the rows."""
