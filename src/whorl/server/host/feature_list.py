"""The list of Whorl's own features. A new one needs one line here.

Features that share a role (`agent/roles.py`) are asked in this order, and so are their parts of the prompt.
"""

from whorl.agent.feature import Feature
from whorl.agent.inbox import Inbox
from whorl.features.attempts.feature import Attempts
from whorl.features.attempts.under_way import AttemptsUnderWay
from whorl.features.attempts.variables import CellsVariables
from whorl.features.autonomy.autonomous import Autonomous
from whorl.features.autonomy.budgets import Budgets
from whorl.features.autonomy.gates import Gates
from whorl.features.autonomy.goals import Goals
from whorl.features.autonomy.judging import Judging
from whorl.features.autonomy.plans import Plans
from whorl.features.autonomy.protected_files import ProtectedFiles
from whorl.features.checkpoints.bisect.feature import Bisect
from whorl.features.checkpoints.feature import Checkpoints
from whorl.features.conversation.attachments import Attachments
from whorl.features.conversation.branches import Branches
from whorl.features.conversation.cache_renewal import CacheRenewal
from whorl.features.conversation.compaction.feature import Compaction
from whorl.features.conversation.continuation import Continuation
from whorl.features.conversation.history import History
from whorl.features.conversation.model_switching import ModelSwitching
from whorl.features.conversation.refusals.feature import Refusals
from whorl.features.conversation.repeats import Repeats
from whorl.features.conversation.retries import Retries
from whorl.features.conversation.session_info import SessionInfo
from whorl.features.conversation.side_questions import SideQuestions
from whorl.features.conversation.templates import Templates
from whorl.features.exchange.feature import Export
from whorl.features.hooks.before_input import HooksBeforeInput
from whorl.features.hooks.feature import Hooks
from whorl.features.hooks.tool_uses import HooksAroundTools
from whorl.features.learning.agent_harness import AgentHarness
from whorl.features.learning.editing import Editing
from whorl.features.learning.prompting import Prompting
from whorl.features.learning.quarantine import SkillQuarantine
from whorl.features.learning.refining import Refining
from whorl.features.learning.reporting import Reporting
from whorl.features.learning.run_counting import RunCounting
from whorl.features.learning.skills import Skills
from whorl.features.learning.specs import Specs
from whorl.features.mcp.feature import Mcp
from whorl.features.notifications.feature import Notes
from whorl.features.orientation.checklist import Checklist
from whorl.features.orientation.instructions import Appendix, Instructions
from whorl.features.orientation.overview import Overview
from whorl.features.project_python.feature import ProjectPython
from whorl.features.questions.asking import Asking
from whorl.features.questions.feature import UserQuestions
from whorl.features.rewind.feature import Rewinds
from whorl.features.schedules.feature import Schedules
from whorl.features.schedules.ticks import Ticks
from whorl.features.subagents.child_side import ChildSide, Inheritance
from whorl.features.subagents.messaging import Messaging
from whorl.features.subagents.parent_side import ParentSide
from whorl.features.subagents.queries import Queries
from whorl.features.tools.cut_output import CutOutput
from whorl.features.tools.edits import Edits
from whorl.features.tools.files import Files
from whorl.features.tools.jobs import Jobs
from whorl.features.tools.shell import Shell
from whorl.features.tools.web import Web
from whorl.features.tracing.feature import Tracing
from whorl.features.variables.eviction import Eviction
from whorl.features.variables.snapshots import Snapshots
from whorl.features.worktrees.merging import Merging
from whorl.features.worktrees.review import Review
from whorl.features.worktrees.storage import WorktreeStorage
from whorl.safety.allow import Allow
from whorl.safety.approvals.feature import Approvals
from whorl.safety.copies.feature import Copies
from whorl.safety.credentials.feature import Credentials
from whorl.safety.masking.feature import Masking
from whorl.safety.network.feature import Network
from whorl.safety.rules import Rules
from whorl.safety.sandbox.branch_switches import BranchSwitches
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.tampering import Tampering

FEATURES: tuple[type[Feature], ...] = (
    # The order matters from here to `Checkpoints`, mostly for `TurnRole` and then for `KernelRole`.
    Tracing,  # first, so that it closes last, after the sub-agents
    AttemptsUnderWay,  # before all that could change the conversation that its attempts began from
    Refusals,  # before retries, which give up on a refused request
    Retries,  # its wait comes early, so that the others decide on what is true when the request goes
    Approvals,  # before the wait for the answers to what it asks
    UserQuestions,  # its wait comes early too
    Instructions,
    Files,  # so that its guide comes straight after the base prompt
    ParentSide,  # before the inbox, so that it can hold messages until they make a batch
    HooksBeforeInput,  # before the inbox, so that hooks see a message before the model does
    Inbox,
    Continuation,  # after the inbox, because the user's words take the place of an order to go on
    Repeats,
    Masking,
    Rules,
    HooksAroundTools,
    Refining,  # before goals and gates, so that a pass is within the budgets of the run that caused it
    Goals,  # at rest: after all input, and before the gates, which run only when the agent would stop
    Autonomous,
    Plans,  # after autonomous mode, so that its run has ended before the user is asked
    ProtectedFiles,  # after autonomous mode, whose baseline also has the gates' scripts
    Budgets,  # after the run has started, and before compaction, which costs a call
    Prompting,  # after all that find violations
    SkillQuarantine,
    Sandbox,  # before all that prepare a kernel, since it may replace that kernel
    Network,  # after the sandbox, whose policy it adds to
    Credentials,  # after the network, whose variables it adjusts; it too may replace the kernel
    Copies,  # after those three, whose confinement it adds to
    BranchSwitches,  # before `Tampering`, which sees its changes as a cell's
    Tampering,
    Allow,
    Skills,  # before snapshots, whose variables may hold a skill
    Inheritance,  # before snapshots, which restore what it puts in place
    Snapshots,  # before attachments, which bind only what is newer than the restored snapshot
    Eviction,  # after snapshots, which measure the memory
    Attachments,
    CellsVariables,  # after snapshots, whose values it brings up to date
    ChildSide,
    Messaging,
    Queries,
    Jobs,
    Schedules,
    Ticks,
    Editing,
    Web,
    Mcp,
    Edits,
    Hooks,  # at rest: after goals and gates, so that Stop hooks run only when the agent would stop
    Reporting,  # at rest: after all that could send the agent back to work
    Checkpoints,
    # These need no particular place.
    Overview,
    Checklist,
    Asking,
    ModelSwitching,
    History,
    Branches,
    Rewinds,
    Bisect,
    Export,
    SideQuestions,
    CacheRenewal,
    Shell,
    CutOutput,
    Review,  # before templates, so that the user's own /review takes its place
    Templates,
    SessionInfo,
    AgentHarness,
    Specs,
    Gates,
    Judging,
    WorktreeStorage,
    Merging,
    ProjectPython,
    Notes,
    RunCounting,
    # Add a feature here, unless it must be asked before one of the above.
    Appendix,  # so that the user's words end the system prompt
    Compaction,  # after all that add to the request, so that it measures it as it will be sent
    Attempts,  # last, since they take the place of that request
)
