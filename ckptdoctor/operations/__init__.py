"""One file per thing that a user does. `ckptdoctor` exports these."""
