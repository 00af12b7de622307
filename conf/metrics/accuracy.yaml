accuracy:
  _target_: starcast.evaluation.accuracy.Accuracy
