"""Membership inference: each model's branch of the graph, beside its attribute findings.

    cohort -> the model's answers ---> attacks -> score
          `-> reference models' answers -^

`plan` decides what is done, and `costs` estimates it. `cohort` chooses the records, `answers` asks the model
and fits the references, and `score` runs the attacks and scores them.
"""
