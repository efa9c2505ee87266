"""A user's program, on the Python SDK: python flow.py sync|async CONTEXT_DIR"""

import asyncio
import inspect
import os
import sys

mode, context = sys.argv[1:]
assert all(line.split()[1] != "00000000" for line in open("/proc/self/net/route")), "There is a route out."
assert os.environ["E2B_API_URL"] and os.environ["E2B_SANDBOX_URL"]

import e2b

is_async = mode == "async"
Sandbox = e2b.AsyncSandbox if is_async else e2b.Sandbox
Template = e2b.AsyncTemplate if is_async else e2b.Template
name = f"python-{mode}"


async def done(result):
    """Lets one flow drive both clients."""
    assert inspect.isawaitable(result) == is_async
    return await result if is_async else result


async def output(sandbox, command):
    return (await done(sandbox.commands.run(command))).stdout.strip()


async def use_terminal(sandbox):
    screen = []
    listener = {"on_data": screen.append} if is_async else {}
    terminal = await done(sandbox.pty.create(e2b.PtySize(rows=30, cols=100), **listener))
    await done(sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n"))
    await done(terminal.wait() if is_async else terminal.wait(on_pty=screen.append))
    assert b"30 100" in b"".join(screen), screen


async def use_sandboxes():
    metadata = {"made by": f"{name}&%"}
    sandbox = await done(Sandbox.create(metadata=metadata, envs={"WHO": "world"}))
    assert await output(sandbox, "echo hello $WHO") == "hello world"
    await done(sandbox.files.write("/tmp/notes/a.txt", "first"))
    assert await done(sandbox.files.read("/tmp/notes/a.txt")) == "first"
    assert [entry.name for entry in await done(sandbox.files.list("/tmp/notes"))] == ["a.txt"]
    await use_terminal(sandbox)

    await done(sandbox.set_timeout(600))
    info = await done(sandbox.get_info())
    assert (info.name, info.state, info.metadata) == ("base", e2b.SandboxState.RUNNING, metadata), info
    assert (await done(sandbox.get_metrics()))[0].mem_total > 0

    sleeper = await done(sandbox.commands.run("sleep 1000", background=True, timeout=0))
    await done(sleeper.disconnect())
    await done(sandbox.pause())
    assert not await done(sandbox.is_running())
    query = e2b.SandboxQuery(metadata=metadata, state=[e2b.SandboxState.PAUSED])
    assert [each.sandbox_id for each in await done(Sandbox.list(query=query).next_items())] == [sandbox.sandbox_id]
    resumed = await done(Sandbox.connect(sandbox.sandbox_id))
    assert sleeper.pid in [process.pid for process in await done(resumed.commands.list())]

    [child] = await done(resumed.fork())
    assert await output(child, "cat /tmp/notes/a.txt; echo second > /tmp/notes/a.txt") == "first"
    assert await done(resumed.files.read("/tmp/notes/a.txt")) == "first"
    snapshot = await done(child.create_snapshot(name=f"{name}-snapshot"))
    assert [each.snapshot_id for each in await done(child.list_snapshots().next_items())] == [snapshot.snapshot_id]
    restored = await done(Sandbox.create(snapshot.snapshot_id))
    assert await output(restored, "cat /tmp/notes/a.txt") == "second"
    assert await done(Sandbox.delete_snapshot(snapshot.snapshot_id))
    for each in (sandbox, child, restored):
        assert await done(each.kill())
    assert not await done(sandbox.kill())


async def use_templates():
    template = (
        Template(file_context_path=context)
        .from_template("base")
        .set_user("user")
        .set_envs({"WORD": "it's built"})
        .copy("app/**/*.txt", "/home/user/app")
        .run_cmd("echo $WORD > ~/app/run.txt")
        .set_start_cmd("echo $WORD > /tmp/started; sleep 1000", "test -s /tmp/started")
    )
    logs = []
    built = await done(Template.build(template, name, cpu_count=1, memory_mb=192, on_build_logs=logs.append))
    assert any("COPY app" in entry.message for entry in logs)
    await done(Template.assign_tags(name, "stable"))
    assert [each.tag for each in await done(Template.get_tags(built.template_id))] == ["default", "stable"]
    fresh = await done(Sandbox.create(f"{name}:stable"))
    assert await output(fresh, "whoami; cat app/copied.txt app/run.txt") == "user\ncopied\nit's built"
    await done(fresh.kill())

    assert (await done(Template.get_info(name))).default_build.memory_mb == 192
    assert [each.tags for each in await done(Template.list_builds(name).next_items())] == [["default", "stable"]]
    pages, listed = Template.list(limit=1), []
    while pages.has_next:
        listed += [each.template_id for each in await done(pages.next_items())]
    assert listed == sorted(set(listed)) and {"base", name} <= set(listed), listed
    assert [await done(Template.delete(name)), await done(Template.exists(name))] == [True, False]


async def main():
    await use_sandboxes()
    await use_templates()
    print("passed")


asyncio.run(main())
