"""The rule table. Rules see facts and an environment, and do no I/O."""
