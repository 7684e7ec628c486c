import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """Weights and inputs are then the same whichever tests ran before."""
    torch.manual_seed(0)
