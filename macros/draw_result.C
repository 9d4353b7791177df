// Draws a result file of rootpval with nothing but ROOT, and prints p from the bins of y_null.
//
//    root -l -b -q 'macros/draw_result.C("result.root", "result.pdf")'

#include <TCanvas.h>
#include <TError.h>
#include <TFile.h>
#include <TGraphErrors.h>
#include <TH1D.h>
#include <TLegend.h>
#include <TLine.h>
#include <TObjString.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

// The text of a value at the top level of a JSON object, if that is a number, a word or a plain string.
std::string summary_value(const std::string &json, const std::string &key)
{
   const std::string wanted = '"' + key + "\": ";
   int depth = 0;
   for (std::size_t i = 0; i < json.size(); ++i) {
      if (depth == 1 && json.compare(i, wanted.size(), wanted) == 0) {
         i += wanted.size();
         return json.substr(i, json.find_first_of(",}", i) - i);
      }
      depth += (json[i] == '{') - (json[i] == '}');
      if (json[i] == '"')
         for (++i; i < json.size() && json[i] != '"'; ++i)
            i += json[i] == '\\';
   }
   return "null";
}

// Draws a copy as a density, since bins may differ in width. Returns null if the file has no such histogram.
TH1 *draw_density(TFile &file, const char *name, Color_t colour, const char *option, TLegend &legend)
{
   auto stored = file.Get<TH1D>(name);
   if (!stored)
      return nullptr;
   TH1 *copy = stored->DrawCopy(option);
   copy->Scale(1, "width");
   copy->SetStats(false);
   copy->SetLineColor(colour);
   copy->SetLineWidth(2);
   legend.AddEntry(copy, name, "l");
   return copy;
}

void draw_result(const char *path = "result.root", const char *picture = "result.pdf")
{
   std::unique_ptr<TFile> file(TFile::Open(path));
   auto summary = file ? file->Get<TObjString>("summary") : nullptr;
   auto y_null = file ? file->Get<TH1D>("y_null") : nullptr;
   auto tail = file ? file->Get<TH1D>("tail") : nullptr;
   if (!summary || !y_null || !tail) {
      Error("draw_result", "%s is not the result of a run of rootpval", path);
      return;
   }
   const std::string json = summary->GetString().Data();
   const bool has_observed = summary_value(json, "observed") != "null";
   const double observed = std::atof(summary_value(json, "observed").c_str());
   const int bins = y_null->GetNbinsX();

   if (has_observed) {
      // The observed value is the low edge of this bin, and its ties lie on the side of the tail.
      const int bin = y_null->FindFixBin(observed);
      const bool left = summary_value(json, "tail") == "\"left\"";
      std::printf("tail of y_null: %.15g\n", left ? y_null->Integral(0, bin - 1) : y_null->Integral(bin, bins + 1));
      std::printf("p in summary:   %s%s\n", summary_value(json, "p").c_str(),
                  summary_value(json, "p_is_bound") == "true" ? " (an upper bound)" : "");
   }

   auto canvas = new TCanvas("result", "result", 1200, 500);
   canvas->Divide(2);

   canvas->cd(1)->SetLogy();
   auto legend = new TLegend(0.62, 0.74, 0.88, 0.88);
   legend->SetBorderSize(0);
   TH1 *frame = draw_density(*file, "y_null", kAzure + 2, "hist e", *legend);
   double highest = frame->GetMaximum();
   for (TH1 *other : {draw_density(*file, "y_null_fixed", kGray + 2, "hist same", *legend),
                      draw_density(*file, "y_alternative", kRed + 1, "hist same", *legend)})
      if (other)
         highest = std::max(highest, other->GetMaximum());
   const double lowest = std::min(frame->GetMinimum(0), highest) / 3;
   frame->SetTitle("Distribution;y;Probability density");
   frame->GetYaxis()->SetTitleOffset(1.45);
   frame->SetMinimum(lowest);
   frame->SetMaximum(highest * std::pow(highest / lowest, 0.3));
   if (has_observed) {
      auto line = new TLine(observed, lowest, observed, highest);
      line->Draw();
      legend->AddEntry(line, "observed", "l");
   }
   legend->Draw();

   canvas->cd(2)->SetLogy();
   // Errors too small to be squared have a histogram of their own.
   auto errors = file->Get<TH1D>("errors/tail");
   auto graph = new TGraphErrors();
   for (int bin = 1; bin <= bins + 1; ++bin) {
      if (tail->GetBinContent(bin) <= 0)
         continue;
      graph->AddPoint(tail->GetBinLowEdge(bin), tail->GetBinContent(bin));
      graph->SetPointError(graph->GetN() - 1, 0, errors ? errors->GetBinContent(bin) : tail->GetBinError(bin));
   }
   graph->SetTitle("Tail under the null;y;Probability");
   graph->SetLineColor(kAzure + 2);
   graph->SetFillColor(kAzure - 9);
   graph->Draw("a3l");

   canvas->SaveAs(picture);
}
