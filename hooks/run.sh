#!/bin/sh
# The plugin's one hook. Git starts it, since git brings a `sh` to Windows too, where `python3` may only open the Store.
# It imports memory.py, so that the bytecode is cached.
for python in ${WINDIR:+py python} python3 python; do
    command -v "$python" >/dev/null || continue
    exec "$python" -I -S -c 'import sys; sys.path.insert(0, sys.argv.pop(1)); import memory; sys.exit(memory.main())' \
        "${0%/*}/.." hook auto --plugin
done
