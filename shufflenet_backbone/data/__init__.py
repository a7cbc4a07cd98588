"""This package finds, reads and checks data sets, and keeps their splits apart."""
