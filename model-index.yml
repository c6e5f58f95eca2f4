Import:
  - configs/idnet/metafile.yml
