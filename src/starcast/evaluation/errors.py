"""The two errors of a prediction, for arrays and tensors alike."""

from starcast.data.scale import Values


def rmse(prediction: Values, rating: Values) -> float:
    return float(((prediction - rating) ** 2).mean()) ** 0.5


def mae(prediction: Values, rating: Values) -> float:
    return float(abs(prediction - rating).mean())
