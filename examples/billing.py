"""Bills each tenant for its model calls, and stops one that has run out of credit."""

from collections import Counter

from signoff.middleware import Middleware, Stop


class Billing(Middleware):
    def __init__(self, credit):
        self.credit = Counter(credit)  # tokens, by tenant

    async def on_model_call(self, ctx, call_next):
        tenant = ctx.context["tenant"]
        if self.credit[tenant] <= 0:
            raise Stop("no_credit", "Top up to carry on.")
        reply = await call_next(ctx)
        self.credit[tenant] -= reply.usage.total_tokens
        return reply
