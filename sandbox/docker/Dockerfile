# An image for document and data work. A sandbox has no network by default, so
# everything is installed here.
#
#   docker build -t rein-documents sandbox/docker
#   rein run --sandbox docker:rein-documents "…"
FROM debian:12-slim

RUN apt-get update && apt-get install -y --no-install-recommends \
        ca-certificates curl file git jq ripgrep sqlite3 unzip zip \
        libreoffice-calc libreoffice-impress libreoffice-writer pandoc \
        imagemagick poppler-utils qpdf tesseract-ocr \
        fonts-crosextra-carlito fonts-dejavu-core fonts-liberation fonts-noto-cjk \
        python-is-python3 python3-pip python3-venv \
        python3-bs4 python3-docx python3-lxml python3-matplotlib python3-openpyxl python3-pandas \
        python3-pil python3-pypdf python3-reportlab python3-scipy python3-xlsxwriter \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir --break-system-packages python-pptx==1.0.2

ENV LANG=C.UTF-8 MPLBACKEND=Agg
