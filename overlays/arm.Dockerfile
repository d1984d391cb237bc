# The one layer in which arms differ: the swapped files and the provenance. The archive holds no folders, so the
# image's own keep their modes and owners.
ARG PARENT
FROM ${PARENT}
ADD layer.tar /
