import asyncio
import inspect

from rolecast.plugin import Patches


def test_undoing_leaves_a_tracers_wrapper_in_place():
    class Framework:
        async def call(self):
            return "call"

    def marking(mark):
        def wrapper(original):
            async def hook(framework):
                return f"{mark}({await original(framework)})"

            return hook

        return wrapper

    patches = Patches("Framework")
    patches.wrap(Framework, "call", marking("ours"))
    assert inspect.iscoroutinefunction(Framework.call)
    Framework.call = marking("tracer")(Framework.call)
    patches.undo()
    assert asyncio.run(Framework().call()) == "tracer(ours(call))"
