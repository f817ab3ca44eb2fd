"""The loans pipeline: the whole job, written to be copied."""

from colonnade.demo.definitions import LoanRequest
from colonnade.demo.loans import load_loans

__all__ = ["LoanRequest", "load_loans"]
