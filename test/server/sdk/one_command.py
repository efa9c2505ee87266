"""A verifiers rollout whose program asks the model for a command, and runs it. Arguments: the image, and two ports."""

import asyncio
import json
import sys

import verifiers.v1 as vf
from verifiers.v1.agent import Agent, AgentConfig
from verifiers.v1.configs.harness import HarnessConfig
from verifiers.v1.harness import Harness
from verifiers.v1.interception.server import InterceptionServer, InterceptionServerConfig

__all__ = ["OneCommand"]

PROGRAM = """
import json, os, sys, urllib.request
url, secret, model, prompt = sys.argv[1:]
body = json.dumps({"model": model, "messages": [{"role": "user", "content": prompt}]}).encode()
headers = {"Authorization": "Bearer " + secret, "Content-Type": "application/json"}
reply = json.load(urllib.request.urlopen(urllib.request.Request(url + "/chat/completions", body, headers)))
os.system(reply["choices"][0]["message"]["content"])
"""


class OneCommand(Harness[HarnessConfig]):
    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data, **_):
        return await runtime.run_program(["python3", "-c", PROGRAM, endpoint, secret, ctx.model, data.prompt], {})


class WriteAnswer(vf.Task[vf.TaskData]):
    @vf.reward
    async def is_written(self, trace, runtime) -> float:
        return float(await runtime.read("answer") == b"42\n")


async def main(image: str, model_port: str, own_port: str) -> None:
    tunnel = {"type": "custom", "url": f"http://10.0.2.2:{own_port}", "port": int(own_port)}
    config = AgentConfig(
        model="scripted",
        harness={"id": "one_command"},
        runtime={"type": "e2b", "image": image, "cpu": 1, "memory": 0.5, "allow": []},
        client={"type": "eval", "base_url": f"http://127.0.0.1:{model_port}/v1", "api_key_var": "E2B_API_KEY"},
    )
    async with InterceptionServer(InterceptionServerConfig(tunnel=tunnel), requires_tunnel=True) as server:
        trace = await Agent(config, interception=server).run(WriteAnswer(vf.TaskData(prompt="Write the answer.")))
    print(json.dumps({"reward": trace.reward, "errors": [str(error) for error in trace.errors]}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
