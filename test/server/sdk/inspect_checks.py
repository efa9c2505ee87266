"""Runs Inspect's checks of a sandbox on the template `base`, and prints as JSON why each failed, or null."""

import asyncio
import json

from inspect_ai.util._sandbox import self_check
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment as Provider


async def main() -> None:
    await Provider.task_init("checks", None)
    sandboxes = await Provider.sample_init("checks", None, {})
    outcomes: dict[str, str | None] = {}
    for name, check in vars(self_check).items():
        if not name.startswith("test_"):
            continue
        try:
            await check(sandboxes["default"])
            outcomes[name] = None
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"[:400]
    await Provider.sample_cleanup("checks", None, sandboxes, False)
    print(json.dumps(outcomes))


asyncio.run(main())
