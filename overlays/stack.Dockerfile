# What the arms share beyond the base. It comes before the swap, since a wheel may bring its own copy of the library.
ARG PARENT
FROM ${PARENT}
ARG BUILD
ARG PARENT_USER
LABEL rcclab.build=${BUILD}
USER root
COPY . /tmp/rcclab/
RUN ["bash", "/tmp/rcclab/install-stack.sh"]
USER ${PARENT_USER}
