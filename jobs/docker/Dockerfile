# An image for the files in jobs/kuberay. It has not been built with Docker. See docs/clusters.md.
# Its context is dist/, so nothing else in the clone can enter it:
#
#   python -m build --wheel && cp constraints.txt dist/
#   docker build --file jobs/docker/Dockerfile --tag registry.example/attrisk:0.3.0 dist
FROM rayproject/ray:2.61.0-py311-cpu
# Edit constraints.txt to the versions that your models were saved with, and add their libraries here.
COPY --chown=ray attrisk-*.whl constraints.txt /tmp/attrisk/
RUN pip install --no-cache-dir --constraint /tmp/attrisk/constraints.txt /tmp/attrisk/attrisk-*.whl
