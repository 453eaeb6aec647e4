"""A stand-in for the CUDA driver, which runs the one-environment-per-thread lowering on the CPU."""

import ctypes

import torch

from locomotion.compiler.backends.cpu.jit import load_function
from locomotion.compiler.backends.cuda.lowering import ARGUMENT_COUNT, lower_trace

SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (ARGUMENT_COUNT + 1))


class HostDriver:
    device = torch.device("cpu")

    def generate_code(self, trace):
        module = lower_trace(trace, for_host=True)
        return load_function(str(module), lambda: module)

    def load_function(self, address):
        return SIGNATURE(address)

    def launch(self, function, argument_addresses, num_envs):
        arguments = [ctypes.c_int64.from_address(address).value for address in argument_addresses.tolist()]
        for env_index in range(num_envs):
            function(*arguments, env_index)
