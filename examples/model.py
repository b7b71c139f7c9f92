import torch


class Smoother(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Conv1d(1, 4, 3)

    def forward(self, signal):
        return self.filter(signal).relu().cumprod(-1)


def build():
    return Smoother().double().eval(), (torch.randn(2, 1, 8, dtype=torch.float64),)
