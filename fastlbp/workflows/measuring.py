from fastlbp.evaluation.plan import Plan as Plan
