"""A training project's own code, which the sample feature cache refers to."""


class Example(object):
    def __init__(self, token_ids, label):
        self.token_ids = token_ids
        self.label = label
