"""This package checks the data that an agent learns from, without using a run's random streams."""

from dqn.training.audit.checks import Verdict, audit, audit_training
from dqn.training.audit.tally import Tally
from dqn.training.audit.witness import Witness

__all__ = ["Tally", "Verdict", "Witness", "audit", "audit_training"]
