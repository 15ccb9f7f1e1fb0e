"""Small networks and tokenizers such as users bring."""

import re

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.process import ROOT

ALPHABET = "\n .abcdefghijklmnopqrstuvwxyzé"
SIZE = len(ALPHABET)


class Letters:
    def encode(self, text):
        return [ALPHABET.index(letter) for letter in text]

    def decode(self, ids):
        return "".join(ALPHABET[token] for token in ids)


class Convolutional(nn.Module):
    """It has 24 positions, dropout and padded logits, and returns a tuple."""

    def __init__(self, padding=(2, 0)):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.positions, self.padding = nn.Embedding(SIZE, 7), nn.Embedding(24, 7), padding
        self.conv, self.drop, self.head = nn.Conv1d(7, 11, 3), nn.Dropout(0.5), nn.Linear(11, SIZE + 2)

    def forward(self, ids, targets=None):
        x = self.drop(self.embed(ids) + self.positions(torch.arange(ids.shape[1])))
        return self.head(self.drop(self.conv(F.pad(x.mT, self.padding)).mT.tanh())), None


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.lstm = nn.Embedding(SIZE, 8), nn.LSTM(8, 8, batch_first=True)
        self.head = nn.Linear(8, SIZE)

    def forward(self, ids):
        return 8 * self.head(self.lstm(self.embed(ids))[0])


def running_sum(size=SIZE):
    table = np.random.default_rng(0).normal(size=(size, size))
    return lambda ids: np.tanh(table[ids].cumsum(1))


def documented_example():
    """The file and the program with which the docs begin."""
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "networks.md").read_text(encoding="utf-8"), re.S)[:2]
