"""The status of an agent that is loaded: what its log says, and whether it is at work."""

from whorl.agent.agent import Agent
from whorl.agent.roles import LifecycleRole
from whorl.core.log.outcome import Status, WorkOutcome
from whorl.core.log.recap import Recap, recap
from whorl.core.log.session_summary import SessionSummary


def outcome_of(agent: Agent) -> WorkOutcome:
    return agent.log.fold(SessionSummary).outcome


def status_of(agent: Agent) -> Status:
    outcome = outcome_of(agent)
    is_at_work = agent.is_awake and (
        outcome.is_unfinished
        or agent.busy
        or any(feature.delays_outcome() for feature in agent.with_role(LifecycleRole))
    )
    return outcome.status(is_at_work)


def recap_of(agent: Agent) -> Recap:
    return recap(agent.log.header, agent.log.fold(SessionSummary), status_of(agent), agent.bill)
