"""What runs inside the user's program: the guard, safe saves and shards.

Everything here needs only the standard library and is valid from Python 3.6 on. It asks the rest
of ckptdoctor through one door, the command line's JSON (`doctor.py`).
"""
