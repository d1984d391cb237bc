# Compiles the library against the base image's own toolchain. rcclab takes /opt/rccl out, and drops the image.
ARG PARENT
FROM ${PARENT}
ARG BUILD
LABEL rcclab.build=${BUILD}
USER root
COPY . /tmp/rcclab/
RUN ["bash", "/tmp/rcclab/build-library.sh", "--install-tools", "/opt/rccl"]
