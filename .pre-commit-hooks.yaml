- id: ckptdoctor
  name: ckptdoctor
  description: Checks that committed checkpoints load in the targets of [tool.ckptdoctor].
  entry: ckptdoctor inspect
  language: python
  files: \.(pt|pth|ckpt|safetensors|pkl|joblib)$
  require_serial: true
