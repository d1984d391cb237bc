# Runs one command as root, in a folder that holds the build's context.
ARG PARENT
FROM ${PARENT}
ARG BUILD
ARG PARENT_USER
ARG COMMAND
LABEL rcclab.build=${BUILD}
USER root
COPY . /tmp/rcclab/
RUN cd /tmp/rcclab && eval "$COMMAND" && cd / && rm -rf /tmp/rcclab
USER ${PARENT_USER}
