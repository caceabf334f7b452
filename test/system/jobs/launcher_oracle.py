"""What a real launcher makes of command lines, up to the moment at which it would start its children.

    launcher_oracle.py torchrun|paddle table FILE      writes its parsers' flags and variables
    launcher_oracle.py torchrun|paddle outcomes FILE   replaces the cases in FILE with their outcomes

Only the other nodes are stood in for: as in muster's dry run, they are taken to be like this one.
"""

import argparse
import contextlib
import json
import os
import sys
from unittest import mock


class Started(BaseException):
    def __init__(self, children):
        self.children = children


def child(argv, env, inherited):
    own = {name: str(value) for name, value in env.items() if inherited.get(name) != value}
    return {"argv": ["python3" if word == sys.executable else word for word in argv], "env": own}


def parser_of(parse):
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as call:
        try:
            parse()
        except SystemExit:
            return call.call_args.args[0]


def flags_of(parser, variable_of):
    return [
        {
            "name": action.dest,
            "spellings": action.option_strings,
            "isSwitch": action.nargs == 0,
            "choices": list(action.choices or []),
            "default": None if action.default is None else "" if action.default == [] else str(action.default),
            "variable": variable_of(action),
        }
        for action in parser._actions
        if action.option_strings and action.dest != "help"
    ]


class Torchrun:
    def __init__(self):
        import torch.distributed.launch

        self.launch = torch.distributed.launch

    def table(self):
        from torch.distributed.argparse_util import check_env, env

        parser = parser_of(lambda: self.launch.parse_args([]))
        return [flags_of(parser, lambda a: f"PET_{a.dest.upper()}" if isinstance(a, (env, check_env)) else None)]

    def start(self, words):
        from torch.distributed import HashStore
        from torch.distributed.elastic.agent.server import local_elastic_agent
        from torch.distributed.elastic.rendezvous import RendezvousInfo, RendezvousStoreInfo, registry
        from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

        real_handler = registry.get_rendezvous_handler

        def handler(parameters):
            if parameters.backend != "c10d":
                real_handler(parameters)
            parse_rendezvous_endpoint(parameters.endpoint, 29400)
            rank = parameters.get("rank", 0) if parameters.backend == "static" else 0
            info = RendezvousInfo(HashStore(), rank, parameters.max_nodes, RendezvousStoreInfo("*", "*"))
            return mock.Mock(
                next_rendezvous=lambda: info,
                get_run_id=lambda: parameters.run_id,
                get_backend=lambda: parameters.backend,
                use_agent_store=True,
            )

        def start_processes(entrypoint, args, envs, **_):
            program = [entrypoint] if isinstance(entrypoint, str) else [sys.executable, "-u"]
            raise Started([([*program, *args[rank]], envs[rank]) for rank in envs])

        os.environ["TORCH_ELASTIC_WORKER_IDENTICAL"] = "1"
        no_rendezvous = mock.patch.object(registry, "get_rendezvous_handler", handler)
        no_children = mock.patch.object(local_elastic_agent, "start_processes", start_processes)
        with no_rendezvous, no_children, mock.patch("torch.distributed.elastic.events.record"):
            # torchrun's own parser lacks only --use-env, which is what torchrun always does.
            args = self.launch.parse_args(words)
            args.use_env = True
            self.launch.run(args)


class Paddle:
    def __init__(self):
        from paddle import framework
        from paddle.distributed.fleet import launch

        self.older = launch
        self.core = framework.core

    def with_gpus(self):
        """The older launcher has some flags only in a build for GPUs."""
        return mock.patch.multiple(
            self.core, create=True, is_compiled_with_cuda=lambda: True, get_cuda_device_count=lambda: 2
        )

    def table(self):
        from paddle.distributed.launch.context.args_envs import env_args_mapping, parse_args

        variables = {name: variable for variable, (name, _) in env_args_mapping.items()}
        newer = flags_of(parser_of(parse_args), lambda action: variables.get(action.dest))
        with self.with_gpus():
            older = flags_of(parser_of(self.older._parse_args), lambda _: None)
        known = {spelling for flag in newer for spelling in flag["spellings"]}
        return [newer, [flag for flag in older if flag["spellings"][0] not in known]]

    def start(self, words):
        from paddle.distributed.launch import controllers
        from paddle.distributed.launch.context import Context
        from paddle.distributed.launch.controllers.master import HTTPMaster

        sys.argv = ["launch", *words]
        context = Context()
        if context.is_legacy_mode():
            self.start_older()
        with mock.patch.object(
            HTTPMaster, "sync_peers", lambda _, __, ___, own, size, rank: ([own] * size, max(rank, 0))
        ):
            controller = controllers.init(context)
            controller.build_job()
            controller.build_pod()
        raise Started([(each._entrypoint, each.env) for each in controller.pod.containers])

    def start_older(self):
        children = []

        def popen(argv, env, **_):
            children.append((argv, dict(env)))
            return mock.Mock(pid=0, poll=lambda: 0, wait=lambda: 0)

        build = self.with_gpus() if "CUDA_VISIBLE_DEVICES" in os.environ else contextlib.nullcontext()
        with build, mock.patch("subprocess.Popen", popen), mock.patch("time.sleep"), mock.patch("os.killpg"):
            self.older.launch()
        raise Started(children)


def outcome(launcher, case):
    with mock.patch.dict(os.environ, case["env"]):
        inherited = dict(os.environ)
        try:
            launcher.start(case["words"])
        except Started as started:
            return {"children": [child(argv, env, inherited) for argv, env in started.children]}
        except (Exception, SystemExit) as error:
            return {"refusal": repr(error)}
    return {"refusal": "it started nothing"}


def main(name, mode, path):
    launcher = {"torchrun": Torchrun, "paddle": Paddle}[name]()
    if mode == "table":
        result = launcher.table()
    else:
        with open(path) as file:
            result = [outcome(launcher, case) for case in json.load(file)]
    with open(path, "w") as file:
        json.dump(result, file)


main(*sys.argv[1:])
