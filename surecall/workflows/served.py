"""The workflows that every worker serves."""

from surecall.workflows.agent_run import AgentRun
from surecall.workflows.batch_run import BatchRun
from surecall.workflows.complete_call import CompleteCall, SettleWrite
from surecall.workflows.fixed_runs import ReadOutput, ToolRun, UndoRun
from surecall.workflows.resume_run import ResumeRun
from surecall.workflows.tool_session import ToolSession

WORKFLOWS = (AgentRun, ToolRun, BatchRun, ToolSession, UndoRun, ResumeRun, CompleteCall, SettleWrite, ReadOutput)
