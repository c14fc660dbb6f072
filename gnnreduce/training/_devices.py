"""Turns the name of a device into one that exists."""

import torch

from gnnreduce.training._settings import TrainingError


def find_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise TrainingError(f"--device {name}: expected cpu, cuda, cuda:N or mps") from None
    if device.type == "cpu":
        return torch.device("cpu")
    present = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if present else 0
    if present is None or present.type != device.type or (device.index or 0) >= count:
        others = [f"{present.type}:{index}" for index in range(count)] if present else []
        raise TrainingError(
            f"--device {name} is not available; torch finds {', '.join(['cpu', *others])}"
        )
    return device


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
