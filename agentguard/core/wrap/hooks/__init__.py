"""What a client's hooks report, and what they are given for its model.

They run in the sandbox, so any program there can speak as one, and none need fire. What they say is a claim.
"""
