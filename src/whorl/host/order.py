"""The features, in the order that the loop asks them. The order is policy."""

from whorl.agent.feature import Feature
from whorl.agent.inbox import Inbox
from whorl.features.about import About
from whorl.features.asides import Asides
from whorl.features.attachments import Attachments
from whorl.features.branches import Branches
from whorl.features.checkpoints.feature import Checkpoints
from whorl.features.compaction.feature import Compaction
from whorl.features.continuation import Continuation
from whorl.features.edits import Edits
from whorl.features.export import Export
from whorl.features.family.assignment import Assignment, Inheritance
from whorl.features.family.children import Children
from whorl.features.family.messaging import Messaging
from whorl.features.history import History
from whorl.features.instructions import Appendix, Instructions
from whorl.features.jobs import Jobs
from whorl.features.learning.editing import Editing
from whorl.features.learning.prompting import Prompting
from whorl.features.learning.refining import Refining
from whorl.features.learning.skills import Skills
from whorl.features.learning.smuggling import Smuggling
from whorl.features.masking.feature import Masking
from whorl.features.mcp.feature import Mcp
from whorl.features.queries import Queries
from whorl.features.repeats import Repeats
from whorl.features.retries import Retries
from whorl.features.sandbox.feature import Sandbox
from whorl.features.sandbox.tampering import Tampering
from whorl.features.schedules.feature import Schedules
from whorl.features.schedules.ticks import Ticks
from whorl.features.shell import Shell
from whorl.features.switching import Switching
from whorl.features.templates import Templates
from whorl.features.unattended.autonomous import Autonomous
from whorl.features.unattended.budgets import Budgets
from whorl.features.unattended.goals import Goals
from whorl.features.unattended.protection import Protection
from whorl.features.unattended.rules import Rules
from whorl.features.usage import Usage
from whorl.features.variables.collector import Collector
from whorl.features.variables.snapshots import Snapshots
from whorl.features.web import Web

FEATURES: tuple[type[Feature], ...] = (
    Retries,  # its wait comes first, so that the others decide on what is true when the request goes
    Instructions,
    Children,  # before the inbox, so that it can hold messages until they make a batch
    Inbox,
    Continuation,  # after the inbox, because the user's words take the place of an order to go on
    Repeats,
    Masking,
    Rules,
    Refining,  # before goals and gates, so that a pass is within the budgets of the run that caused it
    Goals,  # at rest: after all input, and before the gates, which run only when the agent would stop
    Autonomous,
    Protection,  # after autonomous mode, whose baseline also has the gates' scripts
    Budgets,  # after the run has started, and before compaction, which costs a call
    Prompting,  # after all that find violations
    Smuggling,
    Sandbox,  # before all that prepare a kernel, since it may replace that kernel
    Tampering,
    Skills,  # before snapshots, whose variables may hold a skill
    Inheritance,  # before snapshots, which restore what it puts in place
    Snapshots,  # before attachments, which bind only what is newer than the restored snapshot
    Collector,  # after snapshots, which measure the memory
    Attachments,
    Assignment,
    Messaging,
    Queries,
    Jobs,
    Schedules,
    Ticks,
    Editing,
    Web,
    Mcp,
    Edits,
    Checkpoints,
    Switching,
    Usage,
    History,
    Branches,
    Export,
    Asides,
    Shell,
    Templates,
    About,
    Appendix,  # so that the user's words end the system prompt
    Compaction,  # last, so that it measures the request as it will be sent
)
