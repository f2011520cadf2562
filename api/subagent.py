"""An agent as another agent's tool."""

from signoff.core.errors import Pause, ToolError
from signoff.core.messages import sub_thread_id
from signoff.graph.compiled import SignoffGraph
from signoff.graph.invocation import Invocation, read_messages
from signoff.graph.run import Run
from signoff.middleware.budget import check_spending
from signoff.middleware.session import current_session
from signoff.tools.context import ToolContext
from signoff.tools.from_function import function_signature
from signoff.tools.tool import Tool


def agent_tool(graph: SignoffGraph, name: str, description: str) -> Tool:
    async def delegate(task: str, call: ToolContext) -> str:
        """Hands a task to another agent.

        Args:
            task: All that the other agent needs to know. It sees nothing of this conversation.
        """
        parent = current_session.get()
        assert parent
        if not task.strip():
            raise ToolError("The task is empty.")
        # Named after the call, so that running the call again carries on with the same turn.
        invocation = Invocation(
            thread_id=sub_thread_id(call.idempotency_key),
            messages=read_messages(task),
            message_id=call.idempotency_key,
            context=call.context,
            streaming=parent.streaming,
            parent=parent,
        )
        result = await Run(graph, invocation)
        if result.status == "waiting":
            raise Pause(*(request.id for request in result.pending))
        if result.status == "stopped":
            parent.brake.check()
            check_spending(parent)
            raise ToolError(result.output)
        return result.output

    return Tool(name, description, function_signature(delegate), timeout=None, delegates=True)
