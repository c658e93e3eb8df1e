"""A forecasting baseline without a graph: one LSTM over the concatenated features of all objects."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.nn import Normalizer, mlp
from gnrl.relations.encoders import Window

WIDTH = 128
"""The size of the hidden layers and of the LSTM's state."""
LSTMState = tuple[Tensor, Tensor]
"""The hidden state and the cell state."""


class JointLSTM(nn.Module):
    """Predicts the next frame difference from each frame and its difference from the previous one.

    Args:
        example: [batch, frame, object, feature] data whose statistics normalize the inputs and outputs.
        centred: Whether the features are positions. If so, the inputs are relative to the mean over
            objects, and the output is the second difference.
    """

    def __init__(self, example: Window, centred: bool = False) -> None:
        super().__init__()
        frame_size = example[0, 0].numel()
        self.centred = centred
        self.input_normalizer = Normalizer(2 * frame_size).fit(self.compute_inputs(example))
        self.output_normalizer = Normalizer(frame_size).fit(example.diff(1 + centred, dim=1).flatten(2))
        self.encoder = mlp([2 * frame_size, WIDTH, WIDTH])
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.decoder = mlp([WIDTH, WIDTH, frame_size])

    def compute_inputs(self, window: Window) -> Float[Tensor, "batch step input"]:
        """Return the unnormalized inputs for each frame of `window` except the first."""
        frames = window[:, 1:] - self.centred * window[:, 1:].mean(2, keepdim=True)
        return torch.cat([frames, window.diff(dim=1)], -1).flatten(2)

    def predict_next_frames(self, window: Window, state: LSTMState | None) -> tuple[Window, LSTMState]:
        """Return the successor of each frame of `window` except the first, and the LSTM's next state."""
        hidden = self.encoder(self.input_normalizer(self.compute_inputs(window)))
        lstm_output, next_state = self.lstm(hidden, state)
        output = self.output_normalizer.inverse(self.decoder(hidden + lstm_output))
        differences = output.unflatten(2, window.shape[2:])
        return window[:, 1:] + self.centred * window.diff(dim=1) + differences, next_state

    def forecast(self, window: Window, steps: int) -> Window:
        """Return the `steps` frames that follow `window`, predicted autoregressively."""
        frames = [window[:, -1:]]
        state = None
        for _ in range(steps):
            predicted, state = self.predict_next_frames(window, state)
            frames.append(predicted[:, -1:])
            window = torch.cat(frames[-2:], 1)
        return torch.cat(frames[1:], 1)

    def compute_loss(self, window: Window, horizon: int) -> Tensor:
        """Return the L1 error of a forecast of the last `horizon` frames, with step k weighted by 1 / k."""
        errors = self.forecast(window[:, :-horizon], horizon) - window[:, -horizon:]
        scaled_errors = errors.flatten(2) / self.output_normalizer.std
        return (scaled_errors / torch.arange(1, horizon + 1)[:, None]).abs().mean()
