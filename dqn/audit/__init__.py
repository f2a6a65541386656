"""Checks on the data that an agent learns from. They draw from none of a run's random streams."""

from dqn.audit.checks import Verdict, audit, audit_training
from dqn.audit.tally import Tally
from dqn.audit.witness import Witness

__all__ = ["Tally", "Verdict", "Witness", "audit", "audit_training"]
