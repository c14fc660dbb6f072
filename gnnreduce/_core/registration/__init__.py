"""Makes our operators known to autograd, torch.compile, export and TorchScript."""
