"""A daily order report with no model: a Temporal Schedule starts a workflow that calls two tools.

With `surecall dev` running, start this with `python -m examples.daily_report`. The notification waits for approval,
as it would for a model.
"""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleAlreadyRunningError, ScheduleSpec
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from surecall.workflows import call_tool

QUEUE = "reports"


@workflow.defn
class DailyReport:
    @workflow.run
    async def run(self, agent: str) -> str:
        day = str(workflow.now().date() - timedelta(days=1))
        query = {"start_date": day, "end_date": day, "metric": "amount"}
        total = await call_tool(agent, "query_orders", query, roles=["ops"])
        message = f"Daily report: {total}"
        await call_tool(agent, "send_notification", {"channel": "dingtalk", "message": message})
        return message


def every_morning(agent: str) -> Schedule:
    return Schedule(
        action=ScheduleActionStartWorkflow(DailyReport.run, agent, id="daily-report", task_queue=QUEUE),
        spec=ScheduleSpec(cron_expressions=["0 9 * * *"]),  # in UTC
    )


async def main() -> None:
    temporal = await Client.connect(**{"target_host": "127.0.0.1:7233", **ClientConfig.load_client_connect_config()})
    with contextlib.suppress(ScheduleAlreadyRunningError):
        await temporal.create_schedule("daily-report", every_morning("demo"), trigger_immediately=True)
    await Worker(temporal, task_queue=QUEUE, workflows=[DailyReport]).run()


if __name__ == "__main__":
    asyncio.run(main())
