# `stoker build --image` builds for the version of Python that this line names.
FROM public.ecr.aws/lambda/python:3.13

# Install system packages here, such as: RUN dnf install -y pango && dnf clean all

# The project's code and its pinned dependencies, with bytecode.
COPY task/ /var/task/
