FROM python:3.14-slim

# LightGBM requires the OpenMP runtime library.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source && rm -rf /source \
    && useradd --create-home --uid 1000 trailrank && install --directory --owner trailrank /data

USER trailrank
WORKDIR /home/trailrank
ENV TRAILRANK_DATA=/data HF_HOME=/data/downloads
ENTRYPOINT ["trailrank"]
CMD ["serve", "--host", "0.0.0.0"]
