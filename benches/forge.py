"""Forge's evaluation scenarios against a server: forge.py FORGE_FOLDER URL MODEL [SCENARIO...]

Run it with a Python that has Forge's dependencies, and any token in SERVER_TOKEN. It prints a line for each scenario.
The bounds are in tokens, so that a slower server is at no disadvantage.
"""

import asyncio
import os
import sys
from copy import deepcopy
from importlib import import_module
from typing import Any

REPLY_TOKENS = 400
SCENARIO_TOKENS = 1200
# Several scenarios start alike. At a temperature of zero, a request need be sent only once.
ANSWERED: dict[str, Any] = {}


def bounded(client: Any) -> Any:
    """The client, held to the bounds for one scenario."""
    send, written = client.send, 0

    async def within(messages: Any, tools: Any, **options: Any) -> Any:
        nonlocal written
        if written >= SCENARIO_TOKENS:
            raise RuntimeError(f"not finished within {SCENARIO_TOKENS} written tokens")
        request = repr((messages, [(tool.name, tool.description, tool.get_json_schema()) for tool in tools]))
        if request not in ANSWERED:
            reply = await send(messages, tools, **{**options, "passthrough": {"max_tokens": REPLY_TOKENS}})
            ANSWERED[request] = deepcopy((reply, client.last_usage))
        reply, client.last_usage = deepcopy(ANSWERED[request])
        written += sum(usage.completion_tokens for usage in client.last_usage.values())
        return reply

    client.send = within
    return client


async def main(folder: str, url: str, model: str, *names: str) -> None:
    """Runs each scenario once, at a temperature of zero and with no thinking."""
    sys.path[:0] = [f"{folder}/src", folder]
    runner, clients = import_module("tests.eval.eval_runner"), import_module("forge.clients.llamafile")
    compaction = import_module("forge.context.strategies").TieredCompact(keep_recent=2)
    config = runner.EvalConfig(runs_per_scenario=1, verbose=True, strategy_overrides={"compaction": compaction})
    results = []
    for scenario in import_module("tests.eval.scenarios").ALL_SCENARIOS:
        if names and scenario.name not in names:
            continue
        client = clients.LlamafileClient(
            model,
            url,
            temperature=0,
            chat_template_kwargs={"enable_thinking": False},
            api_key=os.environ.get("SERVER_TOKEN", ""),
            timeout=900,
        )
        result = await runner.run_scenario(bounded(client), scenario, config)
        await client.aclose()
        verdict = "right" if result.correct else "wrong" if result.completed else f"unfinished, {result.error_type}"
        print(f"{scenario.name}: {verdict}; {result.iterations_used} replies, {result.elapsed_seconds:.0f} s")
        results.append(result)
    finished, right = sum(own.completed for own in results), sum(bool(own.correct) for own in results)
    print(f"Of {len(results)}, {finished} are finished and {right} are right.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
