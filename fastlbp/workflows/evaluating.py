from fastlbp.evaluation.evaluation import evaluate as evaluate
