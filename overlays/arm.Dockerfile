# The one layer in which arms differ: the swapped files and the provenance. The archive holds no folders, so the
# image's own keep their modes and owners.
ARG PARENT
FROM ${PARENT}
ARG BUILD
LABEL rcclab.build=${BUILD}
ADD layer.tar /
