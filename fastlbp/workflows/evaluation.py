from fastlbp.evaluation.evaluation import Evaluation as Evaluation
